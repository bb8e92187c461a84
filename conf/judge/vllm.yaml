# Or any other OpenAI-compatible server. If it wants a key, set judge.api_key_env.
backend: openai
base_url: http://127.0.0.1:8000/v1
