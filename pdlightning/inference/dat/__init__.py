"""DaT-SPECT as scanners give it: alignment to the template, and measures of the striatum."""
