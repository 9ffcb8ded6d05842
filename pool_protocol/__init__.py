"""What both ends of the wire share: operations, their models, tasks and errors."""
