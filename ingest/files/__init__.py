"""Input files for the CLI: OTLP exports, trace downloads and chat conversations.

Start with `reading`, which detects each file's format. `downloads` converts Tempo and Jaeger traces to OTLP,
`tracing_tools` the exports of Langfuse, Phoenix and LangSmith, and `chat` conversations.
"""
