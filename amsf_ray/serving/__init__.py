"""The HTTP application, independent of Ray: routes, uploads, limits and web pages."""
