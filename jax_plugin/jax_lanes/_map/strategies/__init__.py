"""A module for each strategy of `map`, with what `request.Strategy` asks for."""
