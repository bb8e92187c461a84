backend: openai
model: gemini-2.5-flash
base_url: https://generativelanguage.googleapis.com/v1beta/openai/
api_key_env: GEMINI_API_KEY
max_tokens: 8192  # its thinking counts too
