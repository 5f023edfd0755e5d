"""The bundled drivers. Rig files reach them by entry-point name; this import path is not public."""
