"""Recordings, other programs' files, and exports."""
