"""Planning a rollback, and carrying the plan out.

Planning starts in `planner`. `selection` picks the effects, and `patterns` the parts of them that a
person names. `undo_steps` builds their undos, `chains` orders them, `forcing` prepares those, and
`plan_actions` decides what to do with each effect. `plan` is the stored result, `plan_preview`
shows it, and `plan_policy` describes it to the policy rules.

`plan_runner` carries a plan out, `fence` keeps writes out of its runs meanwhile, and `plan_report`
says how it went.

Three files deal with what has happened since an effect: `later_effects` with other effects on the
same resources, `renamed_paths` with moves that were undone, and `reappeared_effects` with work that
an earlier rollback found gone.
"""
