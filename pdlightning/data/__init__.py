"""From files to cohorts, splits and batches."""
