"""From an experiment to its outcomes: the plan, sessions and executors."""
