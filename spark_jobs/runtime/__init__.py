"""What runs a job: the loop that cuts its topics into batches, runs them and commits them."""
