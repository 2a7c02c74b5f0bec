"""The public data model: requests, responses and their builders."""
