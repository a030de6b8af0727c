"""A user's tools and environments, by TRL's conventions, and the chat that calls them."""
