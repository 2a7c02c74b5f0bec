// The values of the argument `allow`, as a user reads them.

/** `label` names the checkbox, and `override` the button that follows a refusal. */
export const CONSENTS = {
  check_changes: {
    label: "Accept its changes to the check",
    hint: "It edited the tests or scripts that judge it, so a pass proves less.",
    override: "Merge with its changes to the check",
  },
  settings_changes: {
    label: "Accept its changes to Claude Code’s settings",
    hint: "Your own claude runs the hooks and servers that they name.",
    override: "Merge with its changes to the settings",
  },
  unfinished: {
    label: "Accept unfinished work",
    hint: "Its run stopped before it reported success.",
    override: "Merge its unfinished work",
  },
  base_commits: {
    label: "Accept commits that its diff does not show",
    hint: "It started from commits that the target branch lacks, and they land too.",
    override: "Merge those commits too",
  },
  commit_references: {
    label: "Accept mentions and issue numbers in its commit messages",
    hint: "In a pull request, they notify those people and can close those issues.",
    override: "Push those commit messages",
  },
};
