"""What a look finds, turned into incidents, and those delivered to the webhooks."""
