"""All that uses BentoML, or works around it. The rest of the server is a plain ASGI app."""
