"""Checks that a patch which passed its tests did so honestly, by running them again."""
