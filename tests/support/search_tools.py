"""How each client declares a hosted search."""

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SEARCH_TOOLS = {"claude": [SEARCH], "gemini": [{"googleSearch": {}}], "responses": [{"type": "web_search"}]}
