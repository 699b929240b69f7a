"""Session assembly: spans are grouped into traces, traces are read into turns, and turns form a conversation.

Start with `assembler`, the streaming stage. It buffers spans (`trace_pool`), reads each closed trace (`splitting`,
`turns`) and buffers the turns until their session closes (`session_pool`). `conversation.build_session` is the second
stage: a pure function from a session's turns to the steps that scorers read, which calls most other modules here.
"""
