"""robomimic's and ALOHA's HDF5 files, as a source of an import."""
