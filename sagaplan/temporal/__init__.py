"""Connections to Temporal: an external cluster, or the embedded server of a sagaplan home folder."""
