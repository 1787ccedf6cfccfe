# Everything that evalsync infers about the service's HTTP interface, which UiPath does not
# publish. A file given with --api-profile overrides this one, key by key.
# `evalsync doctor --learn FILE` writes such a file from the requests that `uip` makes.
# schemas/api-profile.schema.json describes each key. A profile written by hand can be this short:
#
#   prefix: agentsruntime_/api/v2/evals
#   paging: {limit: $top, offset: $skip}
#   envelope: {items: [data, items], total: null}
#   requests:
#     evalSets.update: {method: PATCH, onlyChanges: true}
#
# A pull request can edit a profile, so it reaches nothing outside agentsruntime_/ but the releases.
# The end of this file lists what is known about the service, and how well.

# Below HOST/ORGANIZATION/TENANT/
prefix: agentsruntime_/api/unifiedEvals
releases: orchestrator_/odata/Releases

# Below the prefix. A collection takes GET and POST, and one object, at its collection's route
# followed by /ID, takes GET, PUT and DELETE. Pause and resume are POSTs.
routes:
  evaluators: processes/{processKey}/evaluators
  evalSets: processes/{processKey}/evalSets
  evaluations: processes/{processKey}/evalSets/{evalSetId}/evaluations
  schedules: processes/{processKey}/schedules
  pause: processes/{processKey}/schedules/{id}/pause
  resume: processes/{processKey}/schedules/{id}/resume

# Query parameters for every request.
query: {}

# The names of a list's query parameters, and how many objects to ask for.
paging:
  limit: limit
  offset: offset
  pageSize: 100

# Where a list's answer, unless it is a bare array, holds the objects and the collection's size.
envelope:
  items: value
  total: count

# Single requests, where they do not follow from the above. A request is named for a collection and
# .list, .get, .create, .update or .delete. There are also schedules.pause, schedules.resume and the
# four below. Paths, queries and bodies can use these placeholders:
#
#   {processKey} {folderKey} {workloadId}  The ids of the object's process
#   {evalSetId} {id} {externalId}          The ids of its set and of itself
#   {organization} {tenant} {tenantId}     The names in the URL, and UIPATH_TENANT_ID
#   {newGuid} {now}                        A random GUID, and in a body the time
#   {name} {inputs} and so on              In a body, a field. Without one, the key is omitted
#   "...": "{fields}"                      All fields. Keys before it are fallbacks, and keys after
#                                          it override
#   {$each: evaluators, $as: TEMPLATE}     In runs.start, a list of the evaluators or evaluations
requests:
  runs.start:
    method: POST
    path: workloads/executeAndEvaluate
    body:
      workloadId: "{workloadId}"
      context: {type: Offline, evalSetId: "{evalSetId}"}
      evaluatorConfigs:
        $each: evaluators
        $as:
          id: "{id}"
          version: "{version}"
          evaluatorTypeId: "{evaluatorTypeId}"
          evaluatorConfig: "{evaluatorConfig}"
      items:
        $each: evaluations
        $as:
          id: "{id}"
          name: "{name}"
          inputs: "{inputs}"
          expectedOutput: "{expectedOutput}"
          expectedBehavior: "{expectedBehavior}"
          evaluationCriterias: "{evaluationCriterias}"
          simulations: "{simulations}"
      batchSize: "{batchSize}"
      timeoutMinutes: "{timeoutMinutes}"
      executionConfig:
        workloadType: OrchestratorJob
        tenantId: "{tenantId}"
        folderKey: "{folderKey}"
        processKey: "{processKey}"
  # In a profile that sets runs.get and not runs.list, the list is at that path without /{id}.
  runs.list:
    method: GET
    path: processes/{processKey}/evalSetRuns
  runs.get:
    method: GET
    path: processes/{processKey}/evalSetRuns/{id}
  runs.results:
    method: GET
    path: processes/{processKey}/evalSetRuns/{id}/evalRuns
    paging: null

# Which id keys evaluationCriterias: id or externalId. With null, either is read, a live map keeps
# its style, and a new map gets the id. This is the only key that the uip backend reads.
criteriaKey: null

# What is known about the service
#
# evalsync has not been run against a real tenant. A bracket names the check that tests a fact.
#
# Documented, in UiPath's documentation, code or pull requests, some of them unmerged:
# - The objects' fields, the client's externalId, and an update as a whole PUT. [doctor --write]
# - evaluatorRefs holds the externalId. workloadId is the id of a project or an agent.
# - A simulation's outputSchema is filled in on save, and cron is in UTC.
# - `uip` checks no references on delete, and a deleted set leaves its schedules.
# - The token endpoint [doctor], one-hour tokens, and the scope for folder roles.
# - The Releases list, its filter and the folder header. [doctor]
# - The verbs, flags, output and exit codes of `uip`, and its use of fetch. [doctor, in part]
#
# Documented, but for something else:
# - For sibling routes: the prefix, camelCase JSON, GUID ids, the error format and status 424.
#   [doctor, in part]
# - For other workloads: a run's start and its body. [doctor --learn]
# - For another service: a firewall answers shell-like text with an HTML 403.
# - For commands other than `uip eval`: `uip` can change the letter case of keys. [doctor --write]
#
# Reported, in one public report from a real tenant:
# - evaluatorRefs holds the externalId, and a wrong ref fails only in a run.
# - A set scores without criteria, and the process key works as a workloadId.
# - Log lines can precede the JSON that `uip` prints.
#
# Inferred, and so perhaps wrong:
# - The collections' routes, paging names and list envelope. [doctor]
# - The routes for pause, resume and a process's runs. [doctor --learn]
# - These routes accept client credentials, although some sibling routes do not. [doctor]
# - The Releases list accepts its filter and the folder header together. [doctor]
# - evaluationCriterias is keyed by the server's id. [doctor --learn]
# - An empty value clears a field. [doctor --write]
# - Where no externalId is shown, the id serves.
# - A new schedule is active.
#
# Unknown, and not relied on: the rate limits, and whether a deleted set takes its evaluations along.
