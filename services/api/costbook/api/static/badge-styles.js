// A constructed sheet, which the host page's content security policy need not allow.

export const styles = new CSSStyleSheet();
styles.replaceSync(`
  :host { display: inline-block; font-size: 13px; font-variant-numeric: tabular-nums; }
  .green { --tone: light-dark(#0b7a55, #45d19e); }
  .amber { --tone: light-dark(#9a5b00, #f6bd4e); }
  .red { --tone: light-dark(#c22637, #fb8189); }
  button {
    padding: 3px 11px 3px 9px; border-radius: 99px; cursor: pointer; font: inherit; font-weight: 600;
    color: var(--tone, GrayText); background: color-mix(in srgb, currentColor 10%, Canvas);
    border: 1px solid color-mix(in srgb, currentColor 30%, transparent);
  }
  button::before {
    content: ""; display: inline-block; width: 7px; height: 7px; margin: 0 6px 1px 0;
    border-radius: 50%; background: currentColor;
  }
  button:not([data-state="live"]) { color: GrayText; border-style: dashed; }
  .panel {
    --width: 280px;
    box-sizing: border-box; width: var(--width); max-height: 70vh; right: auto; margin: 0;
    padding: 14px 16px; line-height: 1.6; text-align: left; border-radius: 12px;
    border: 1px solid light-dark(#e3e6ec, #333947); box-shadow: 0 12px 32px #0003;
    background: light-dark(#fff, #161921); color: light-dark(#151a26, #e9ebf1);
  }
  h1, h2, p { margin: 0; }
  h1 { font-size: 22px; line-height: 1.3; }
  h2, small { display: block; font-size: 12px; font-weight: 400; color: light-dark(#5d6679, #98a1b3); }
  section { margin-top: 12px; }
  p { display: flex; justify-content: space-between; gap: 12px; white-space: nowrap; }
  p > :first-child { overflow: hidden; text-overflow: ellipsis; }
  .bar { height: 6px; margin-top: 3px; border-radius: 3px; overflow: hidden; background: #8883; }
  .bar div { width: var(--share); height: 100%; background: var(--tone); }
`);
