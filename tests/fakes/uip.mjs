// UiPath's `uip` as its reference describes it: only documented flags go in, and only documented
// fields come out. Each invocation fetches its settings and its dialect from uip.py.
import { connect } from "node:net";

const [port, ...args] = process.argv.slice(2);
const JSON_FIELDS = ["evaluatorConfig", "inputs", "expectedOutput", "evaluationCriterias", "simulations"];
const PARSED = [...JSON_FIELDS, "batchSize", "timeoutMinutes"];
const NOUNS = {
  evaluator: {
    segment: "evaluators",
    id: "EvaluatorId",
    required: ["workloadId", "folderKey", "name", "description", "evaluatorTypeId", "evaluatorConfig"],
    changeable: ["name", "description", "evaluatorTypeId", "evaluatorConfig", "version"],
  },
  "eval-set": {
    segment: "evalSets",
    id: "EvalSetId",
    required: ["workloadId", "folderKey", "name"],
    changeable: ["name", "description", "evaluatorRefs", "batchSize", "timeoutMinutes"],
  },
  evaluation: {
    segment: "evaluations",
    id: "EvaluationId",
    required: ["folderKey", "name", "inputs"],
    changeable: ["name", "expectedBehavior", ...JSON_FIELDS.slice(1)],
  },
  schedule: { segment: "schedules", id: "ScheduleId", required: ["evalSetId", "cron"], changeable: ["cron"] },
};

const invocation = JSON.stringify({ arguments: args, environment: process.env });
const settings = JSON.parse((await sendRawRequest(`http://127.0.0.1:${port}/`, { method: "POST", body: invocation })).text);
const { dialect, login } = settings;
const flags = {};
const positionals = [];

// Uses a raw socket, since loading Node's HTTP client would more than double the startup time.
async function sendRawRequest(url, { method, headers = {}, body = "" }) {
  const { port, pathname, search } = new URL(url);
  const lines = Object.entries({ ...headers, "Content-Length": Buffer.byteLength(body) }).map((pair) => pair.join(": "));
  const socket = connect(port, "127.0.0.1").setEncoding("utf8");
  socket.write([`${method} ${pathname}${search} HTTP/1.0`, ...lines, "", body].join("\r\n"));
  let responseBody = "";
  socket.on("data", (chunk) => (responseBody += chunk));
  await new Promise((resolve, reject) => socket.on("end", resolve).on("error", reject));
  const [, status, head, text] = responseBody.match(/^\S+ (\d+)(.*?)\r\n\r\n(.*)$/s);
  return { status: Number(status), text, retryAfter: head.match(/^Retry-After: (.*)/m)?.[1] };
}

async function fetchOverSocket(url, options) {
  const { status, text, retryAfter } = await sendRawRequest(url, options);
  const response = { status, headers: new Map([["Retry-After", retryAfter]]), text: async () => text, clone: () => response };
  return response;
}

function fail(code, message, retry = "RetryWillNotFix") {
  throw Object.assign(new Error(message), { exit: code, retry });
}

function parseArguments() {
  const rest = [...args];
  while (rest.length) {
    const word = rest.shift();
    const [, flag, attached] = word.match(/^--([^=]*)(?:=(.*))?$/s) ?? [];
    const name = flag?.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
    if (!name) {
      positionals.push(word);
    } else if (name === "evaluatorRefs") {
      flags[name] = [];
      while (rest.length && !rest[0].startsWith("-")) flags[name].push(rest.shift());
      if (!flags[name].length) fail(3, "--evaluator-refs needs a value");
    } else {
      flags[name] = name === "noInteractive" || (attached ?? rest.shift());
    }
  }
  if (flags.output !== "json") fail(3, "a script needs --output json");
}

function expectFlags(required, optional = []) {
  const requiredFlags = ["output", "noInteractive", ...required];
  const knownFlags = [...requiredFlags, "tenant", ...optional];
  const invalidFlags = [...requiredFlags.filter((name) => !(name in flags)), ...Object.keys(flags).filter((name) => !knownFlags.includes(name))];
  if (invalidFlags.length) fail(3, `missing or unknown options: ${invalidFlags}`);
}

const toPascalCase = (key) => key.replace(/(?:^|[_-])+([^_-]?)/g, (_, letter) => letter.toUpperCase());
const getSegment = (word) => dialect.segments[word] ?? word;
const getPageRange = () => [Number(flags.offset ?? 0), Number(flags.limit ?? 100)];
const getProcessPath = (word) => `processes/${flags.processKey}/${getSegment(word)}`;
const getSetPath = () => `${getProcessPath("evalSets")}/${flags.evalSetId}`;

function recaseKeys(value) {
  if (Array.isArray(value)) return value.map(recaseKeys);
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [toPascalCase(key), recaseKeys(inner)]));
}

function pickFields(names) {
  const pairs = names.filter((name) => name in flags).map((name) => [
    name === "cron" ? "cronExpression" : name,
    PARSED.includes(name) ? JSON.parse(flags[name]) : flags[name],
  ]);
  return Object.fromEntries(pairs);
}

async function sendRequest(method, route, body, query) {
  const search = new URLSearchParams({ ...dialect.query, ...query }).toString();
  const url = `${settings.origin}/acme/${flags.tenant ?? login.Tenant}/${dialect.prefix}/${route}${search && "?"}${search}`;
  const headers = { Authorization: `Bearer ${settings.token}`, "User-Agent": "uip for evalsync" };
  const response = await (settings.bypassesFetch ? fetchOverSocket : fetch)(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  if (response.status < 300) return text && JSON.parse(text);
  const retry = response.status < 429 ? "RetryWillNotFix" : "RetryLater";
  fail({ 400: 3, 401: 2, 403: 2 }[response.status] ?? 1, `Unified eval API returned ${response.status}: ${text}`, retry);
}

async function listRows(route, [offset, limit]) {
  const [limitName, offsetName] = dialect.paging ?? [];
  const responseBody = await sendRequest("GET", route, undefined, dialect.paging && { [limitName]: limit, [offsetName]: offset });
  const rows = Array.isArray(responseBody) ? responseBody : dialect.items.split(".").reduce((outer, key) => outer[key], responseBody);
  return dialect.paging ? rows : rows.slice(offset, offset + limit);
}

function runOrchestratorCommand(noun, verb, path) {
  if (noun === "folders" && verb === "get") {
    expectFlags([]);
    return settings.folders.find((folder) => folder.Path === path) ?? fail(1, "Folder not found");
  }
  expectFlags(noun === "folders" ? [] : ["folderPath"], ["limit", "offset"]);
  const all = noun === "folders" ? settings.folders.filter((folder) => folder.Listed) : settings.processes[flags.folderPath];
  const [offset, limit] = getPageRange();
  return all.slice(offset, offset + Math.min(limit, settings.maxPageSize));
}

async function runObjectCommand(name, verb, id) {
  const noun = NOUNS[name] ?? fail(3, `unknown command '${name}'`);
  const scope = name === "evaluation" ? ["processKey", "evalSetId"] : ["processKey"];
  const route = name === "evaluation" ? `${getSetPath()}/${getSegment("evaluations")}` : getProcessPath(noun.segment);
  const formatRow = (row) => {
    const keys = [...settings.printedFields[name], "createdAt", "updatedAt"].filter((key) => row[key] != null);
    const unset = name === "eval-set" && { BatchSize: "-" };
    return { [noun.id]: row.id, ...unset, ...Object.fromEntries(keys.map((key) => [toPascalCase(key), row[key]])) };
  };
  if (verb === "list") {
    expectFlags(scope, name === "schedule" ? [] : ["limit", "offset"]);
    return (await listRows(route, getPageRange())).map(formatRow);
  }
  if (verb === "create") {
    expectFlags([...scope, ...noun.required], noun.changeable);
    const body = { ...pickFields([...noun.required, ...noun.changeable]), ...dialect.constants };
    if (name === "schedule" && dialect.has_nested_schedules) {
      body.executionConfig = { processKey: flags.processKey, folderKey: (await sendRequest("GET", getSetPath())).folderKey };
    }
    const created = await sendRequest("POST", route, { ...body, externalId: crypto.randomUUID() });
    return { [noun.id]: created.id, Name: created.name };
  }
  expectFlags(scope, verb === "update" ? noun.changeable : []);
  if (verb === "get") return formatRow(await sendRequest("GET", `${route}/${id}`));
  if (verb === "update") {
    const changes = pickFields(noun.changeable);
    if (!Object.keys(changes).length) fail(3, "update needs a field to change");
    await sendRequest("PUT", `${route}/${id}`, { ...(await sendRequest("GET", `${route}/${id}`)), ...changes, ...dialect.constants });
  } else if (verb === "delete") {
    await sendRequest("DELETE", `${route}/${id}`);
  } else if (name === "schedule" && ["pause", "resume"].includes(verb)) {
    await sendRequest("POST", `${route}/${id}/${getSegment(verb)}`);
  } else {
    fail(3, `unknown command '${verb}'`);
  }
  return { [noun.id]: id };
}

async function startInlineRun() {
  expectFlags(["processKey", "workloadId", "items", "evaluators"], ["evalSetId", "batchSize", "folderKey"]);
  const { processKey, workloadId, evalSetId, folderKey } = flags;
  const started = await sendRequest("POST", `workloads/${getSegment("executeAndEvaluate")}`, {
    workloadId,
    context: { type: "Offline", evalSetId },
    evaluatorConfigs: JSON.parse(flags.evaluators),
    items: JSON.parse(flags.items),
    batchSize: Number(flags.batchSize ?? 5),
    executionConfig: { workloadType: "OrchestratorJob", tenantId: settings.tenantId, folderKey, processKey },
  });
  return { EvalSetRunId: started.evalSetRunId };
}

async function startRun() {
  if ("items" in flags) return startInlineRun();
  expectFlags(["processKey", "evalSetId"]);
  const { processKey, evalSetId } = flags;
  const { workloadId, folderKey, evaluatorRefs, batchSize, timeoutMinutes } = await sendRequest("GET", getSetPath());
  const evaluators = await listRows(getProcessPath("evaluators"), getPageRange());
  const items = await listRows(`${getSetPath()}/${getSegment("evaluations")}`, getPageRange());
  if (!items.length) fail(3, "the set is empty");
  const evaluatorConfigs = evaluatorRefs.map((ref) => {
    const row = evaluators.find((evaluator) => evaluator.externalId === ref) ?? fail(3, `no evaluator has the externalId ${ref}`);
    const { version, evaluatorTypeId, evaluatorConfig } = row;
    return { id: row[dialect.evaluator_id_field], version, evaluatorTypeId, evaluatorConfig };
  });
  const started = await sendRequest("POST", `workloads/${getSegment("executeAndEvaluate")}`, {
    workloadId,
    context: { type: "Offline", evalSetId },
    evaluatorConfigs,
    items: items.map(({ createdAt, updatedAt, externalId, evalSetId, folderKey, ...item }) => item),
    batchSize: batchSize ?? 5,
    timeoutMinutes,
    executionConfig: { workloadType: "OrchestratorJob", tenantId: settings.tenantId, folderKey, processKey },
  });
  return { EvalSetRunId: started.evalSetRunId };
}

const formatRun = (run) => ({ EvalSetRunId: run.id, EvalSetId: run.evalSetId, Status: run.status, Score: run.score ?? "-", CreatedAt: run.createdAt });

async function readRun(verb, id) {
  if (verb === "list") {
    expectFlags(["processKey"], ["limit", "offset"]);
    return (await listRows(getProcessPath("evalSetRuns"), getPageRange())).map(formatRun);
  }
  expectFlags(["processKey"]);
  const route = `${getProcessPath("evalSetRuns")}/${id}`;
  if (verb === "get") return formatRun(await sendRequest("GET", route));
  const rows = await sendRequest("GET", `${route}/${getSegment("evalRuns")}`);
  return rows.map((row) => ({ EvalRunId: row.id, DataPoint: row.evalSnapshot.name, Status: row.status, Result: row.result }));
}

function runCommand() {
  parseArguments();
  const [tool, noun, verb, id] = positionals;
  if (tool === "login") return login;
  if (tool === "or") return runOrchestratorCommand(noun, verb, id);
  if (noun === "execute-and-evaluate") return startRun();
  return noun === "run" ? readRun(verb, id) : runObjectCommand(noun, verb, id);
}

async function buildOutput() {
  try {
    const data = await runCommand();
    const envelope = { Result: "Success", Code: "Done", Data: settings.recasesKeys ? recaseKeys(data) : data };
    return [0, `Checking for updates\n${JSON.stringify(envelope, null, 2)}`, ""];
  } catch ({ exit = 1, message, retry = "RetryLater" }) {
    return [exit, JSON.stringify({ Result: "Failure", ErrorCode: "unknown_error", Message: message, Retry: retry }), ""];
  }
}

// The real one replaces fetch too, to add its proxy settings. This one also spares Node loading its client.
globalThis.fetch = fetchOverSocket;
globalThis.Headers = function (headers) {
  return new Map(Object.entries(headers));
};

const actualOutput = settings.takesEffect && (await buildOutput());
const [code, stdout, stderr] = settings.output ?? actualOutput;
process.stderr.write(stderr);
process.stdout.write(stdout, () => process.exit(code));
