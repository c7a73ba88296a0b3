"""Why one model fails: what it leans on, where it is worst, and its mistakes, as one page."""
