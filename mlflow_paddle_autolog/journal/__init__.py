"""The journal on disk: its operations, its reader and writer, and the spool that holds it."""
