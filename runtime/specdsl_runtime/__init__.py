"""Acts on a plan: journal, meter, control, executors and store."""
