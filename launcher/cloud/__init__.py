"""Calls to Google, with paging, retries and deadlines."""
