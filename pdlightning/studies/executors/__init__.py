"""Where a study's or a sweep's runs are carried out: in local processes, or on Ray."""
