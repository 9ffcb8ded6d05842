"""From a task and a submission to a verdict, whatever happens to the containers."""
