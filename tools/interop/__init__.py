"""Load our output with other projects' own code, each in an environment of its own."""
