"""What the workflow's commands share: terminal text, output files, devices and threads."""
