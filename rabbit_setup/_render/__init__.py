"""Findings, plans and topologies as text for people and programs."""
