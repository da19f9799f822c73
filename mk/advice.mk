.PHONY: test-advice

test-advice: root test-tools build ## Leak in 13 languages, and check that the advice of `explain` cures each (needs micromamba; RUN, ARGS choose)
	hack/language-tools.sh $(TOOLS)
	$(AS_BUILT) $(GO) test -count=1 -tags advice -parallel 4 -timeout 20m -run '$(value RUN)' ./integration/advice $(ARGS)
