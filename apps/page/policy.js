// What a policy's description says about its joints. docs/recipe.md has the fields.

function policySummary(policy) {
    const steps = counted(policy.recipe.sampling.steps, 'flow step');
    return [policy.family, policy.device?.name, policy.precision, steps].filter(Boolean).join(' · ');
}

// The range that the guard goes by, or null. `part` is the recipe's state or its actions.
function trainingRange(part, column) {
    const {mode, low, high, mean, std} = part.normalization;
    if (mode === 'range' && column < low.length)
        return [low[column], high[column]];
    if (mode === 'mean_std' && column < mean.length)
        return [mean[column] - 2 * std[column], mean[column] + 2 * std[column]];
    return null;
}

// The state value that an action column commands, or -1 if it is no position. The rule is the guard's.
function commandedState(recipe, column) {
    const relativeTo = recipe.actions.delta_from?.[column] ?? -1;
    if (relativeTo >= 0)
        return relativeTo;
    const action = trainingRange(recipe.actions, column);
    const state = trainingRange(recipe.state, column);
    if (!action || !state)
        return -1;
    const slack = (state[1] - state[0]) / 4;
    return Math.abs(action[0] - state[0]) < slack && Math.abs(action[1] - state[1]) < slack ? column : -1;
}

function actionName(recipe, column) {
    return recipe.actions.names?.[column] || `[${column}]`;
}

// LeRobot's checkpoints name only their actions.
function stateName(recipe, index) {
    const commander = recipe.actions.names?.find((_, column) => commandedState(recipe, column) === index);
    return recipe.state.names?.[index] || commander || `[${index}]`;
}

// A step's state as one vector, without any padding. A value that was not finite is null.
function joinedState(recipe, step) {
    return recipe.state.parts.flatMap(part => {
        const given = step.states.find(state => state.name === part.name);
        return Array.from({length: given ? Math.min(given.values.length, part.width) : part.width},
                          (_, i) => given ? given.values[i] : null);
    });
}

// As src/process/robot.c does it.
function alohaGripperToPolicy(opening) {
    const [fingersClosed, fingersOpen, horn, link] = [0.01844, 0.058, 0.022, 0.036];
    const [policyClosed, policyOpen] = [0.5476, 1.6296];
    const position = opening * (fingersOpen - fingersClosed) + fingersClosed;
    const sine = (horn ** 2 + position ** 2 - link ** 2) / (2 * horn * position);
    return (Math.asin(Math.max(-1, Math.min(1, sine))) - policyClosed) / (policyOpen - policyClosed);
}

// Training ranges are in the policy's units, which for Aloha are not the robot's.
function inPolicyUnits(recipe, value, index) {
    const [ARM_WIDTH, SHOULDER, ELBOW, GRIPPER] = [7, 1, 2, 6];
    if (recipe.robot !== 'aloha' || index >= 2 * ARM_WIDTH || value === null)
        return value;
    const joint = index % ARM_WIDTH;
    if (joint === GRIPPER)
        return alohaGripperToPolicy(value);
    return joint === SHOULDER || joint === ELBOW ? -value : value;
}
