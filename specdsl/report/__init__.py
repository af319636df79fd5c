"""Fills the templates and draws the plots."""
