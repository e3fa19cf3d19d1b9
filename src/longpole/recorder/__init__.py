"""Recording a program: the launcher, and in boot/ what runs inside the target."""
