"""Calls of InPlaceWorkspace that several test modules make."""


def list_states(agent):
    return agent.project.run_job(agent.steps.list_states)


def remove_workspace(agent, *, force=False):
    agent.project.run_job(agent.steps.remove_workspace, force)
