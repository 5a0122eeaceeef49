"""The model APIs: for each, how a request is written and a reply is read."""
