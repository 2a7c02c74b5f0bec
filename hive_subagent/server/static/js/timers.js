// Timer utilities.

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/**
 * Return a function that runs `callback` immediately, but never concurrently and with `intervalMs`
 * between runs. Calls made during a run or an interval cause one trailing run.
 */
export function throttle(intervalMs, callback) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending) {
        isPending = false;
        await callback();
        await sleep(intervalMs);
      }
    } finally {
      isRunning = false;
    }
  };
}
