"""What runs the controllers: work queues, the manager, leader election and listening ports."""
