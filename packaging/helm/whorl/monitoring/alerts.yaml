# Prometheus alert rules for whorl. They expect the scrape job to be named "whorl".
groups:
  - name: whorl
    rules:
      - alert: WhorlConditionFailing
        expr: whorl_condition_state{state="failing"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Condition {{ $labels.condition }} is failing on {{ $labels.instance }}."
          description: >-
            Run "whorl explain" on the node. It names the facts that broke the condition, what whorl did,
            and the next step. After repairing a fault from the kernel log, run "whorl clear".

      - alert: WhorlActionCappedOrPending
        expr: whorl_condition_action{action=~"capped|pending"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $labels.condition }} and may still get work: the action is {{ $labels.action }}."
          description: >-
            Run "whorl explain" on the node. If the action is capped, max_cordoned nodes are cordoned already:
            look for one cause on all of them, then repair some or raise max_cordoned. If it is pending,
            check that whorl can reach the scheduler and has the right to cordon.

      - alert: WhorlSourceStale
        expr: whorl_fingerprinter_state{state="stale"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.fingerprinter }} is stale on {{ $labels.instance }}."
          description: >-
            Its facts are old, and are withdrawn after stale_after. Run "whorl status" on the node for the error,
            repair what it names, and run "whorl reload".

      - alert: WhorlPublisherFailing
        expr: whorl_publisher_state{state="failing"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Publisher {{ $labels.publisher }} is failing on {{ $labels.instance }}."
          description: >-
            Its target may hold old facts. Run "whorl status" on the node for the error, and check the
            target's address, the credentials and their rights. whorl retries by itself.

      - alert: WhorlConfigRefused
        expr: whorl_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "whorl refused its config on {{ $labels.instance }}."
          description: >-
            The agent runs on its last good config, and would not start again. Run "whorl status" on the node
            for the file and line, correct them, and run "whorl reload".

      - alert: WhorlRolloutStepFailing
        expr: whorl_package_state{state="erroring"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Package {{ $labels.package }} keeps failing on {{ $labels.instance }}."
          description: >-
            The node keeps its place in the budget. Run "whorl rollout output {{ $labels.package }}" for the cause.
            Then repair the node, apply a corrected package, or run "whorl rollout undo {{ $labels.package }}".

      # The version and the stage are labels, so the time starts again at each stage.
      - alert: WhorlRolloutStepStuck
        expr: whorl_package_info and ignoring (version, stage, state) whorl_package_state{state="in_progress"} == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Package {{ $labels.package }} stays at {{ $labels.stage }} on {{ $labels.instance }}."
          description: >-
            Run "whorl rollout status {{ $labels.package }}" to see what the node waits for, and read the step's log
            in state_dir/packages. An undrain waits while a condition with an action fails. A long soak is no fault.

      # Waiting is normal while other nodes work. Quick steps show only as changes of "complete".
      - alert: WhorlRolloutWaiting
        expr: |-
          count by (job, package) (whorl_package_state{state="waiting"} == 1)
          unless on (job, package) (
            whorl_package_state{state=~"in_progress|erroring"} == 1
            or changes(whorl_package_state{state="complete"}[10m]) > 0
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nodes wait for package {{ $labels.package }}, and none works on it."
          description: >-
            Run "whorl rollout status {{ $labels.package }}". Resume a paused rollout, or promote its canary.
            If a node that is off for good holds a place, run "whorl fleet forget NODE".

      - alert: WhorlAgentSilent
        expr: up{job="whorl"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "whorl does not answer on {{ $labels.instance }}."
          description: >-
            Nothing is known of this node, and its other alerts cannot fire. Read the target's error in Prometheus.
            Run "whorl health" on the node, and read the log of the unit or pod. If it is healthy, check api.listen and the token.

      - alert: WhorlNoAgents
        expr: absent(up{job="whorl"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job "whorl".
          description: A silent agent would go unnoticed. Name the scrape job "whorl", and check its service discovery.

      - alert: WhorlFactsOmitted
        expr: whorl_facts_omitted > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Chosen facts have no series on {{ $labels.instance }}: {{ $labels.reason }}."
          description: The agent's log names the first of them. Narrow the globs of the metrics block, and run "whorl reload".
