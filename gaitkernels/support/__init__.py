"""What the workflow's commands share: names, terminal text, output files, devices and threads."""
