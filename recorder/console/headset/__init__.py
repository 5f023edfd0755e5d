"""The console that a VR headset opens: its server, its certificate, and the codes that let it in."""
