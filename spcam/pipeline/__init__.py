"""The service, its processes and its clients, joined by ZeroMQ."""
