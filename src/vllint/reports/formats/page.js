const buttons = document.querySelectorAll("nav button");
for (const chosen of buttons) {
  chosen.addEventListener("click", () => {
    const rule = chosen.dataset.rule;
    for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
    for (const card of document.querySelectorAll("article")) card.hidden = rule !== "" && card.dataset.rule !== rule;
  });
}
