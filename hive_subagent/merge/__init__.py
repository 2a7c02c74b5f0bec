"""The git side of the merge queue, on the machine that has the target branch.

targets            resolves the target, and validates a request
bases              joins the work of dependencies into the base of a new worktree
branch_merge       merges one branch into one commit, and checks consent
candidates         builds the commit for one or more branches, without changing any file
message_hook       runs the project's commit-msg hook in the sandbox
landing            moves the target to a candidate, and recognises one that has landed
resolutions        reads what a subagent changed to resolve conflicts
checkout           checks that the target's checkout can be updated, and runs atomic_checkout
atomic_checkout    updates the branch, the index and the files atomically
checkout_recovery  finishes or undoes that update, also after the daemon has died
filters            rejects files that need a smudge filter which the daemon may not run
"""
