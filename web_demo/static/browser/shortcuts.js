// Which shortcut a key press stands for, on any keyboard layout.

const OTHER_SCRIPT = /^[^\p{ASCII}\p{Script=Latin}]+$/u;
const PUNCTUATION = { Comma: ",", Period: "." };

/**
 * Returns a letter in upper case, a digit, a sign, or a name such as `ArrowLeft`. A key of another script,
 * such as Cyrillic, is named by its position on a US keyboard. So is the row of digits, which some layouts
 * shift. A numpad key is named by its value, as its digits are arrows while Num Lock is off.
 */
export function shortcutOf({ key = "", code = "" }) {
  const digit = code.match(/^Digit(\d)$/)?.[1];
  if (digit) return digit;
  if (OTHER_SCRIPT.test(key)) return code.match(/^Key(.)$/)?.[1] ?? PUNCTUATION[code] ?? key;
  return key.length === 1 ? key.toUpperCase() : key;
}
