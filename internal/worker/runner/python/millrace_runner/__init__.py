"""Runs Python scripts for a Millrace worker, each in a fork of one warm process."""
