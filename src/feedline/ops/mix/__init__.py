"""`mix`: exact shares of several sources, which may change in the course of a run."""
