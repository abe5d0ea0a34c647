"""The one reader of messages, whichever provider or tool wrote them."""
