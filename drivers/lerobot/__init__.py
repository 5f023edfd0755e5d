"""Any of LeRobot's arms, leaders and cameras, and those of its plug-ins, by their own types and options."""
