"""What the workflow's commands share: terminal text, output files and threads."""
