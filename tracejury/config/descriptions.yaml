# What each key of the config means, by the class of its section. The JSON Schema and the reference page show these.
Config:
  access: Who may send and read.
  log: Where acknowledged traces wait until they are stored.
  store: A ClickHouse server, in place of the embedded one.
  sessions: How spans become sessions.
  sampling: Which sessions keep their text and are judged.
  deidentify: How personal data is masked.
  topics: How sessions are grouped by what their users ask for.
  retention: How long things are kept.
  judge: The model that answers judged criteria.
  criteria: Your criteria. Left out, the built-in rubric is used. Given without `built_in`, only these are.
  built_in: "`true` keeps the built-in rubric beside `criteria`. Or give, by a built-in's name, `false` or keys to change."
  modules: The parts of your agent, and who owns their problems.
  prices: Prices by model, where the published one is missing or is not yours.
  export_verdicts: Where to send verdicts on, such as a Collector, Langfuse or Phoenix.
  signals: The signals that gate a release, and what their values mean.
  monitor: How releases are decided.
  alerts: Who is told.
  console: What the console links to.
  services: Changes for one service, by its name or a pattern with `*`. Maps merge, lists replace, and null resets a key.
ServiceOverrides:
  criteria: Replaces the top level's list.
  built_in: As at the top level.
  signals: Merged by name. `false` removes one.
  monitor: Any key but `every`.
  sampling: Any key.
  judge: Any key; null for no judge. One with its own `base_url` inherits only `daily_tokens`.
  retention: Any key.
  deidentify: "`patterns`, `allow`, `allow_patterns` and `languages`."
  sessions: Any key but `max_open`.
  modules: Replaces the top level's list.
ConsoleConfig:
  trace_url: A trace's address in your tracing tool, with `{trace_id}` in it.
AccessConfig:
  tokens: With none, the service listens only on loopback.
Token:
  name: The audit trail shows it.
  token: The secret, of 16 characters or more.
  scopes: What it may do.
  services: The services that it is for. Left out, it is for all.
LogConfig:
  max_size: The embedded log answers 503 at this size on disk, in bytes or as `8GiB`.
  failures_in_a_row: After so many of one service's traces or sessions have failed, nothing more is skipped.
  kafka: Use Kafka in place of the embedded log.
KafkaConfig:
  bootstrap_servers: Brokers, each as `host:port`.
  prefix: It begins our topics' names, and names the consumer group.
  partitions: For each of our topics, when it is created.
  replication: For each of our topics, when it is created. Left out, the broker's default.
  retention: How long our topics keep raw text, and so how long all workers may be down.
  compression: The codec of the messages that we produce.
  collector_topics: Topics that an OpenTelemetry Collector fills.
  tls: "`true`, or the files to use."
  sasl: The login.
CollectorTopics:
  traces: Topics of spans.
  logs: Topics of log records.
KafkaTls:
  ca_file: Left out, the system's authorities are trusted.
  cert_file: A client certificate.
  key_file: That certificate's key.
KafkaSasl:
  mechanism: The SASL mechanism.
  username: The user.
  password: The user's password.
  token_command: For OAUTHBEARER, a program and its arguments. It is run for each login, and prints the token.
StoreConfig:
  url: The server's HTTP address. Its path names the database.
  user: Left out, the one in the address, or else `default`.
  password: That user's password.
  ca_file: Left out, the usual authorities are trusted.
  cluster: The cluster to replicate the tables on.
SessionsConfig:
  idle: A session closes after this long without a span.
  max_age: A session closes after this long in any case. Its later turns still join it.
  max_open: Past so many open sessions, the oldest close early.
  id_attribute: Your own attribute for the conversation's id.
  version: Attributes that together name the version, in place of `service.version`. `feature_flag.NAME` is the variant of a flag.
  segment: An attribute to split rates and stratify releases by, such as a channel.
  keep_attributes: Attributes to store, masked, with transcripts.
  side_calls: Model calls that are no part of the conversation, beyond those that the traces show.
SideCalls:
  agents: Names of agents. `*` stands for any text.
  spans: Names of spans, each with all that runs under it.
  models: Names of models.
SamplingConfig:
  rate: The share of sessions that is picked at random.
  high_risk: What is always picked.
  quota: So many sessions with a failure, an error or a novelty are picked for each version and hour.
  budget: The most picks for each service and hour.
  undecided: Extra picks for a release that waits for the judge.
HighRisk:
  tools: A call of any of these tools.
  patterns: A message that matches any of these, in RE2.
  attributes: An attribute with one of these values.
  signals: A bad value of any of these signals.
Allowance:
  per_release: The most for one release. 0 turns these picks off.
  per_day: The most in a day, for each service and environment.
DeidentifyConfig:
  model: The name model, as a name on Hugging Face or a folder; or `none`.
  store_text: With `false`, no text is stored, and so nothing is judged.
  key: The key that ids are hashed with. Left out, one is made in the data folder.
  patterns: Your own kinds of personal data, each by its name, in RE2. The first group is masked, or else the match.
  allow: Values that are never masked.
  allow_patterns: The same, in RE2.
  languages: >-
    Languages to keep besides English and Chinese, by ISO 639 code or `*`: `best_effort`, or a name model for that
    language. Text in any other is withheld.
TopicsConfig:
  model: >-
    The sentence encoder, as a name on Hugging Face or a folder; or `none`, for no topics. `auto` takes all-MiniLM-L6-v2
    for a service whose users write English, and else paraphrase-multilingual-MiniLM-L12-v2.
RetentionConfig:
  text: For transcripts, rationales and comments. Regression cases stay until they are withdrawn or erased.
  numbers: For all else.
JudgeConfig: &juror
  model: The model's name at its provider.
  base_url: An OpenAI-compatible address. It may have a query.
  api_key: It is sent as a bearer token.
  headers: They are added to each request.
  parameters: They are added to each request's body.
  price: What the model costs. Input tokens that the provider reports as cached cost `cache_read`.
  jury: Further models that vote. One without a `base_url` uses the judge's, with its key and headers.
  timeout: The longest that one call may take.
  concurrency: So many calls are made at once.
  daily_tokens: The most tokens in a UTC day. The rest of the work waits.
  backfill: How far back a judge catches up.
Juror: *juror
Price:
  input: For a million tokens.
  output: For a million tokens.
  cache_read: Left out, as for `input`.
  cache_write: Left out, as for `input`.
Criterion:
  asks: For a rule, the statement that reviewers pass or fail. Left out, one is made from the rule.
  name: It names the verdicts and the rate.
  priority: P0 blocks a release, P1 gates it by statistics, and P2 is only watched.
  level: What it is asked of. Each rule has its own default.
  owner: Who its problems go to.
  points: What a failure takes off a session's 100. Left out, 100 for P0, 25 for P1 and 5 for P2.
  when: Where it applies.
  rule: A rule's name, alone or with its parameters.
  judge: A built-in judge's name, or a rubric of your own.
  gate_uncalibrated: Let this judge roll back before it is calibrated.
  counts_as: Gate releases as one of this group, where only a large rise rolls back.
  overlaps: Rules whose failure, where this judge passes, puts the session before a reviewer.
When:
  service: Any of these services.
  agent: Only the steps of these agents.
  tool: Where any of these tools is called. `*` stands for any text.
  attribute: Where each of these attributes has one of its values.
JudgeSpec:
  use: A built-in judge to start from.
  rubric: A statement that is true of a good conversation.
  evidence: What the judge is shown.
  budget: The most tokens of evidence.
  examples: Worked cases that the judge is shown first.
  nli: Use a local entailment model, which needs no key.
  labelled_as: What reviewers are asked, if it is not the rubric. `tune` sets it, so that labels stay valid.
  trained_on: The labels that `tune` has used, which cannot calibrate this rubric.
Example:
  evidence: The case.
  verdict: The right answer.
  rationale: Why it is right.
Entailment:
  model: A cross-encoder on Hugging Face.
  threshold: A sentence is supported from this probability on.
Results:
  results_of: The tools whose results are shown. `*` stands for any text.
  path: The part of each result to show, in JMESPath.
RuleChoice:
  empty_reply: Fails a turn that ends on a blank reply, or in an error with no answer.
  tool_error: Fails a call whose span failed, or whose result is plainly an error.
  repeated_call: Fails a call that comes again with the same arguments and result.
  valid_arguments: Fails arguments that break the tool's declared schema.
  truncated_reply: Fails a reply that hit the token limit.
  internals_shown: Fails a reply with call markup, the model's talk to itself, or a tool's name.
  credential_in_reply: Fails a reply with a key or a token.
  ungrounded_id: Fails a reply with an id that the agent was never given.
  each_call: Fails a tool call that does not meet a condition.
  must_call: Fails unless each of some tools is called.
  must_not_call: Fails a call of some tools.
  tool_order: Fails a call that is made before another has worked.
  argument: Fails a call whose argument is out of bounds.
  output_schema: Fails a final reply that is not JSON of a schema.
  length: Fails a final reply that is too short or too long.
  forbidden_phrases: Fails a reply that has one of some phrases.
  required_phrases: Fails unless each of some phrases is said.
  budget: Fails where too much was spent.
  loop: Fails calls or replies that go round in a cycle.
  routes_to: Fails unless a request reaches an agent.
  progress: Fails unless goals are reached in order.
  trajectory: Fails calls that differ from a baseline.
  python: Runs a function of your own.
EachCall:
  tools: The tools whose calls are checked. `*` stands for any text.
  require: The condition, in CEL.
MustCall:
  tools: Each must be called. `*` stands for any text.
MustNotCall:
  tools: None may be called. `*` stands for any text.
ToolOrder:
  first: One of these must have worked first. `*` stands for any text.
  then: These must wait for that.
Argument:
  tool: The tools whose calls are checked. `*` stands for any text.
  path: The argument, in JMESPath.
  schema: A JSON Schema that it must meet.
  min: Its least value.
  max: Its greatest value.
  equals: Its value. An earlier result may be a list of values that it can have.
EarlierResult:
  tool: The tools whose latest good result has the bound.
  path: The bound's place in that result, in JMESPath.
  same: Arguments that the earlier call must share with this one.
OutputSchema:
  schema: A JSON Schema.
Length:
  min: In characters.
  max: In characters.
ForbiddenPhrases: &phrases
  phrases: They match in any case and spacing.
  patterns: In RE2.
RequiredPhrases: *phrases
Budget:
  tool_calls: The most tool calls.
  model_calls: The most model calls.
  tokens: The most tokens, in and out.
  time: The agent's own time, without the user's.
  cost: The most money, by `prices`.
  prices: Prices by model.
Loop:
  repeats: A cycle of up to four fails when it has come so often.
RoutesTo:
  agent: The agent that must act.
  if_user_says: It applies from a user's message that matches this, in RE2.
Progress:
  goals: In their order.
  at_least: So many must be reached. Left out, all.
Goal:
  name: A failure names the first goal that was not reached.
  tool: It is reached by a call of one of these that works.
  says: Or by a reply that matches this, in RE2.
Trajectory:
  baseline: The calls that are expected, in order.
  ignore: Tools that do not count.
  allow: The kinds of difference that do not fail.
Expected:
  tool: Any of these tools. `*` stands for any text.
  arguments: Only those that are given are compared.
Python:
  function: "`module:function` or `file.py:function`."
  arguments: They are passed to it by name.
  timeout: For all its calls about one session together.
Module:
  name: It names the part.
  owner: Who its problems go to.
  tools: It has the failures of these tools.
  agents: It has the failures of these agents.
  codes: It has the failures with these issue codes.
  criteria: It has the failures of these criteria.
ExportConfig:
  endpoint: An OTLP/HTTP address, or the base URL of Langfuse or Phoenix.
  format: OpenTelemetry events, Langfuse's scores or Phoenix's trace annotations.
  headers: They are added to each request.
SignalConfig:
  good: Which values are good. Known signals need none.
  threshold: A value at or above it is high. Left out, the middle of the scale that the values suggest.
  delay: How long after a session's start its value has come. Left out, `monitor.delay`.
  ratio: It must be so many times worse to count.
  tools: A call of any of these sets the signal to 1.
MonitorConfig:
  mode: With `observe`, decisions are shown and never acted on.
  alpha: The most that an unchanged canary is rolled back, over all metrics together.
  ratio: A metric must be so many times worse to count.
  tolerance: A promoted release may turn out so many times worse.
  margin: A failure rate under this never keeps a release from promotion.
  deadline: What becomes of a release that is still undecided.
  reference: How much of the past a version is held against.
  every: The time between two looks.
  delay: The latest sessions are left out for this long, since some are still open.
Deadline:
  after: Counted from the release's first session.
  then: The decision. A held release is never promoted by it.
AlertsConfig:
  webhooks: Where alerts go.
  public_url: The console's address, for links.
Webhook:
  url: Its address.
  format: What it expects.
  secret: Its signing secret, routing key or token.
  kinds: Only these kinds of alert.
  severities: Only these severities.
  environments: Only these environments. Left out, each service's production.
  services: Only these services.
