// The shapes of what the server sends and takes. `workbench.py` and `requests.py` are the other side.

/** @typedef {[number, number, number]} Vector */
/** @typedef {[number, number]} Pixel */
/** @typedef {"brush" | "lasso" | "segment" | "object" | "eraser" | "section" | "move"} Tool */

/**
 * @typedef {object} Survey
 * @property {string} name
 * @property {number} points
 * @property {string} folder the same in every run on one folder
 * @property {string} layout the same for as long as the squares and the positions are
 * @property {number} voxel
 * @property {number} side of a square
 * @property {number} zero the scans' height at the page's height 0
 * @property {number} overviewLevel 0 if all points are drawn at all times
 * @property {boolean} hasColour
 * @property {boolean} hasIntensity
 * @property {Record<"x" | "y" | "count" | "tile" | "finest", number[]>} squares
 * @property {Record<string, string>} offered the standard names, by code
 */

/**
 * @typedef {object} LabelClass
 * @property {number} number which never changes
 * @property {number} slot by which points name it
 * @property {number} code
 * @property {string} name
 * @property {string} colour
 * @property {number} painted points
 * @property {number} own points that have it in their file
 * @property {boolean} taught
 * @property {boolean} locked
 * @property {boolean} relabelled
 * @property {number} bias
 */

/**
 * @typedef {object} ServerState
 * @property {number} revision
 * @property {boolean} undo
 * @property {boolean} redo
 * @property {boolean} fitted
 * @property {LabelClass[]} classes
 * @property {{running: boolean, done: number, path: string | null, error: string | null} | null} export
 */

/**
 * @typedef {object} Answer to an edit
 * @property {ServerState} state
 * @property {boolean} saved
 * @property {number | null} number of its class
 * @property {number} points that it painted or erased
 * @property {Record<string, number>} spared points of locked classes, by class
 * @property {Record<string, number>} covered points that had a class in their file, by class
 */

/** @typedef {{middle: Pixel, along: Pixel, halfLength: number, halfWidth: number}} Section */
/** @typedef {{position: Vector, turn: number, tilt: number, distance: number, ceiling: number | null}} Suggestion */
/** @typedef {{action: string, tool?: Tool} & Record<string, unknown>} Change an edit without its id */

/**
 * @typedef {object} Trail a gesture as it is drawn until its labels come, in the scan's space
 * @property {Vector[]} points
 * @property {number} radius 0 for a lasso
 * @property {string} colour
 */

export {};
